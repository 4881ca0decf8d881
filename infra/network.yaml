AWSTemplateFormatVersion: "2010-09-09"
Description: The endpoints and security groups that Tidemark needs in a VPC that has no NAT. See docs/deploying.md.

Parameters:
  VpcId:
    Type: AWS::EC2::VPC::Id
    Description: It must have DNS support and DNS host names turned on.
  SubnetIds:
    Type: List<AWS::EC2::Subnet::Id>
    Description: Private subnets, each in a zone of its own. Every interface endpoint is charged for each.
  RouteTableIds:
    Type: CommaDelimitedList
    Description: The route tables of those subnets.
  DatabaseSecurityGroupId:
    Type: AWS::EC2::SecurityGroup::Id
    Description: The source's group, which is opened to the functions.
  DatabasePort:
    Type: Number
    Default: 5432
    MinValue: 1
    MaxValue: 65535
    Description: The port that is opened in that group.
  Redshift:
    Type: String
    Default: none
    AllowedValues: [none, redshift, redshift-serverless]
    Description: "Adds the endpoints for `auth: iam` and `strategy: unload`, on a cluster or on a workgroup."
  SparkZone:
    Type: String
    Default: ""
    Description: "For `engine: glue`: the availability zone of the first subnet."
  VpcCidr:
    Type: String
    Default: 0.0.0.0/0
    Description: >-
      Who may use the interface endpoints, which have only private addresses. Their DNS names serve the whole VPC, so
      this must cover all of its workloads.
  S3Endpoint:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Set it to false if the VPC has an endpoint for S3 already.
  DynamoDbEndpoint:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Set it to false if the VPC has an endpoint for DynamoDB already.
  GlueEndpoint:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Set it to false if the VPC has an endpoint for Glue already.
  SqsEndpoint:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Set it to false if the VPC has an endpoint for SQS already.
  SecretsManagerEndpoint:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Set it to false if the VPC has an endpoint for Secrets Manager already.
  EventsEndpoint:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: "Adds the endpoint through which the extractor announces the tables that `include` finds."
  S3TablesEndpoint:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: "Adds the endpoint through which the extractor reads tables that `catalog` puts in S3 Tables."

Conditions:
  NeedsS3: !Equals [!Ref S3Endpoint, "true"]
  NeedsDynamoDb: !Equals [!Ref DynamoDbEndpoint, "true"]
  NeedsGlue: !Equals [!Ref GlueEndpoint, "true"]
  NeedsSqs: !Equals [!Ref SqsEndpoint, "true"]
  NeedsSecretsManager: !Equals [!Ref SecretsManagerEndpoint, "true"]
  NeedsEvents: !Equals [!Ref EventsEndpoint, "true"]
  NeedsS3Tables: !Equals [!Ref S3TablesEndpoint, "true"]
  HasRedshift: !Not [!Equals [!Ref Redshift, none]]
  HasSpark: !Not [!Equals [!Ref SparkZone, ""]]

Resources:
  FunctionGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Tidemark functions
      VpcId: !Ref VpcId
      SecurityGroupEgress:
        # The addresses of a gateway endpoint are public ones, which differ by region.
        - {Description: AWS endpoints, IpProtocol: tcp, FromPort: 443, ToPort: 443, CidrIp: 0.0.0.0/0}
        - Description: The source
          IpProtocol: tcp
          FromPort: !Ref DatabasePort
          ToPort: !Ref DatabasePort
          DestinationSecurityGroupId: !Ref DatabaseSecurityGroupId
  EndpointGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Endpoints for Tidemark
      VpcId: !Ref VpcId
      SecurityGroupIngress:
        - {Description: The whole VPC, IpProtocol: tcp, FromPort: 443, ToPort: 443, CidrIp: !Ref VpcCidr}
  DatabaseIngress:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      Description: Tidemark functions
      GroupId: !Ref DatabaseSecurityGroupId
      IpProtocol: tcp
      FromPort: !Ref DatabasePort
      ToPort: !Ref DatabasePort
      SourceSecurityGroupId: !Ref FunctionGroup

  S3:
    Type: AWS::EC2::VPCEndpoint
    Condition: NeedsS3
    Properties:
      ServiceName: !Sub com.amazonaws.${AWS::Region}.s3
      VpcId: !Ref VpcId
      RouteTableIds: !Ref RouteTableIds
  DynamoDb:
    Type: AWS::EC2::VPCEndpoint
    Condition: NeedsDynamoDb
    Properties:
      ServiceName: !Sub com.amazonaws.${AWS::Region}.dynamodb
      VpcId: !Ref VpcId
      RouteTableIds: !Ref RouteTableIds
  Glue:
    Type: AWS::EC2::VPCEndpoint
    Condition: NeedsGlue
    Properties:
      ServiceName: !Sub com.amazonaws.${AWS::Region}.glue
      VpcEndpointType: Interface
      PrivateDnsEnabled: true
      VpcId: !Ref VpcId
      SubnetIds: !Ref SubnetIds
      SecurityGroupIds: [!Ref EndpointGroup]
  Sqs:
    Type: AWS::EC2::VPCEndpoint
    Condition: NeedsSqs
    Properties:
      ServiceName: !Sub com.amazonaws.${AWS::Region}.sqs
      VpcEndpointType: Interface
      PrivateDnsEnabled: true
      VpcId: !Ref VpcId
      SubnetIds: !Ref SubnetIds
      SecurityGroupIds: [!Ref EndpointGroup]
  SecretsManager:
    Type: AWS::EC2::VPCEndpoint
    Condition: NeedsSecretsManager
    Properties:
      ServiceName: !Sub com.amazonaws.${AWS::Region}.secretsmanager
      VpcEndpointType: Interface
      PrivateDnsEnabled: true
      VpcId: !Ref VpcId
      SubnetIds: !Ref SubnetIds
      SecurityGroupIds: [!Ref EndpointGroup]
  Events:
    Type: AWS::EC2::VPCEndpoint
    Condition: NeedsEvents
    Properties:
      ServiceName: !Sub com.amazonaws.${AWS::Region}.events
      VpcEndpointType: Interface
      PrivateDnsEnabled: true
      VpcId: !Ref VpcId
      SubnetIds: !Ref SubnetIds
      SecurityGroupIds: [!Ref EndpointGroup]
  S3Tables:
    Type: AWS::EC2::VPCEndpoint
    Condition: NeedsS3Tables
    Properties:
      ServiceName: !Sub com.amazonaws.${AWS::Region}.s3tables
      VpcEndpointType: Interface
      PrivateDnsEnabled: true
      VpcId: !Ref VpcId
      SubnetIds: !Ref SubnetIds
      SecurityGroupIds: [!Ref EndpointGroup]
  RedshiftLogins:
    Type: AWS::EC2::VPCEndpoint
    Condition: HasRedshift
    Properties:
      ServiceName: !Sub com.amazonaws.${AWS::Region}.${Redshift}
      VpcEndpointType: Interface
      PrivateDnsEnabled: true
      VpcId: !Ref VpcId
      SubnetIds: !Ref SubnetIds
      SecurityGroupIds: [!Ref EndpointGroup]
  RedshiftData:
    Type: AWS::EC2::VPCEndpoint
    Condition: HasRedshift
    Properties:
      ServiceName: !Sub com.amazonaws.${AWS::Region}.redshift-data
      VpcEndpointType: Interface
      PrivateDnsEnabled: true
      VpcId: !Ref VpcId
      SubnetIds: !Ref SubnetIds
      SecurityGroupIds: [!Ref EndpointGroup]

  # Glue requires that a job's workers can reach each other on every port.
  SparkIngress:
    Type: AWS::EC2::SecurityGroupIngress
    Condition: HasSpark
    Properties:
      Description: Spark workers
      GroupId: !Ref FunctionGroup
      IpProtocol: tcp
      FromPort: 0
      ToPort: 65535
      SourceSecurityGroupId: !Ref FunctionGroup
  SparkEgress:
    Type: AWS::EC2::SecurityGroupEgress
    Condition: HasSpark
    Properties:
      Description: Spark workers
      GroupId: !Ref FunctionGroup
      IpProtocol: tcp
      FromPort: 0
      ToPort: 65535
      DestinationSecurityGroupId: !Ref FunctionGroup
  SparkConnection:
    Type: AWS::Glue::Connection
    Condition: HasSpark
    Properties:
      CatalogId: !Ref AWS::AccountId
      ConnectionInput:
        ConnectionType: NETWORK
        PhysicalConnectionRequirements:
          AvailabilityZone: !Ref SparkZone
          SubnetId: !Select [0, !Ref SubnetIds]
          SecurityGroupIdList: [!Ref FunctionGroup]

# The parameters of template.yaml that have the same names.
Outputs:
  SubnetIds: {Value: !Join [",", !Ref SubnetIds]}
  SecurityGroupIds: {Value: !Ref FunctionGroup}
  SparkConnection: {Condition: HasSpark, Value: !Ref SparkConnection}
